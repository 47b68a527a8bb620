include { formatStub ; formatTask } from './task'

// Orders the stored variants, and computes each sample's call rate.
process INDEX_VARIANTS {
    label 'process_single'
    label 'process_high_memory'

    input:
    tuple val(meta), val(options), val(fileCounts), path(files, stageAs: 'inputs/??????/*')
    val packageDigest

    output:
    tuple val(meta), path('outputs'), emit: outputs

    script:
    """
    raremap_index_variants.py <<< ${formatTask(meta, options, fileCounts, files, task.cpus)}
    """

    stub:
    """
    ${formatStub(['variant_index', 'sites', 'diagnostics'])}
    """
}
