include { formatStub ; formatTask } from './task'

// Merges the shards into the result tables, and selects the genes to fine-map.
process MERGE_RESULTS {
    label 'process_single'

    input:
    tuple val(meta), val(options), val(fileCounts), path(files, stageAs: 'inputs/??????/*')
    val packageDigest

    output:
    tuple val(meta), path('outputs'), emit: outputs

    script:
    """
    raremap_merge_results.py <<< ${formatTask(meta, options, fileCounts, files, task.cpus)}
    """

    stub:
    """
    ${formatStub(['tables', 'finemap_request'], [finemap_request: [trait: 'status', group: 'coding', shard_index: 0, gene_indices: [0]]])}
    """
}
