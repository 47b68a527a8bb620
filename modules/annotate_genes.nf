include { formatStub ; formatTag ; formatTask } from './task'

// Assigns variants and annotations to one trait and group's genes, and partitions them into shards.
process ANNOTATE_GENES {
    tag "${formatTag(meta)}"
    label 'process_single'

    input:
    tuple val(meta), val(options), val(fileCounts), path(files, stageAs: 'inputs/??????/*')
    val packageDigest

    output:
    tuple val(meta), path('outputs'), emit: outputs

    script:
    """
    raremap_annotate_genes.py <<< ${formatTask(meta, options, fileCounts, files, task.cpus)}
    """

    stub:
    """
    ${formatStub(['genes', 'shard', 'diagnostics'], [shard: [shard_index: 0, store_indices: [0]]])}
    """
}
