include { formatStub ; formatTask } from './task'

// Validates the variants, downloads the model, and partitions the variants into shards.
process PLAN_ENFORMER {
    label 'process_single'
    label 'needs_enformer'

    input:
    tuple val(meta), val(options), val(fileCounts), path(files, stageAs: 'inputs/??????/*')
    val packageDigest

    output:
    tuple val(meta), path('outputs'), emit: outputs

    script:
    """
    raremap_plan_enformer.py <<< ${formatTask(meta, options, fileCounts, files, task.cpus)}
    """

    stub:
    """
    ${formatStub(['model', 'shard', 'summary'], [shard: [shard_index: 0]])}
    """
}
