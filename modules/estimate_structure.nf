include { formatStub ; formatTask } from './task'

// Estimates kinship and PCs.
process ESTIMATE_STRUCTURE {
    label 'process_medium'

    input:
    tuple val(meta), val(options), val(fileCounts), path(files, stageAs: 'inputs/??????/*')
    val packageDigest

    output:
    tuple val(meta), path('outputs'), emit: outputs

    script:
    """
    raremap_estimate_structure.py <<< ${formatTask(meta, options, fileCounts, files, task.cpus)}
    """

    stub:
    """
    ${formatStub(['structure', 'diagnostics'])}
    """
}
