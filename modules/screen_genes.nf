include { formatStub ; formatTag ; formatTask } from './task'

// Reduces one shard to the statistics that weights are learned from.
process SCREEN_GENES {
    tag "${formatTag(meta)}"
    label 'process_single'

    input:
    tuple val(meta), val(options), val(fileCounts), path(files, stageAs: 'inputs/??????/*')
    val packageDigest

    output:
    tuple val(meta), path('outputs'), emit: outputs

    script:
    """
    raremap_screen_genes.py <<< ${formatTask(meta, options, fileCounts, files, task.cpus)}
    """

    stub:
    """
    ${formatStub(['scores', 'burdens'])}
    """
}
