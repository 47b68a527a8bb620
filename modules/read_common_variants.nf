include { formatStub ; formatTag ; formatTask } from './task'

// Decodes the common variants of one genotype file near the hits of every trait and group.
process READ_COMMON_VARIANTS {
    tag "${formatTag(meta)}"
    label 'process_single'
    label 'process_long'

    input:
    tuple val(meta), val(options), val(fileCounts), path(files, stageAs: 'inputs/??????/*')
    val packageDigest

    output:
    tuple val(meta), path('outputs'), emit: outputs

    script:
    """
    raremap_read_common_variants.py <<< ${formatTask(meta, options, fileCounts, files, task.cpus)}
    """

    stub:
    """
    ${formatStub(['condition_request'], [condition_request: [trait: 'status', group: 'coding', shard_index: 0, gene_indices: [0]]])}
    """
}
