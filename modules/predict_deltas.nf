include { formatStub ; formatTag ; formatTask } from './task'

// Predicts one shard's variant effects with Enformer.
process PREDICT_DELTAS {
    tag "${formatTag(meta)}"
    label 'process_medium'
    label 'process_long'
    label 'process_gpu'
    label 'needs_enformer'

    input:
    tuple val(meta), val(options), val(fileCounts), path(files, stageAs: 'inputs/??????/*')
    val packageDigest

    output:
    tuple val(meta), path('outputs'), emit: outputs

    script:
    """
    raremap_predict_deltas.py <<< ${formatTask(meta, options, fileCounts, files, task.cpus)}
    """

    stub:
    """
    ${formatStub(['deltas'])}
    """
}
