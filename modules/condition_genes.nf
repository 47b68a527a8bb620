include { formatStub ; formatTag ; formatTask } from './task'

// Tests one shard's hits again, given the associated common variants near them.
process CONDITION_GENES {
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
    raremap_condition_genes.py <<< ${formatTask(meta, options, fileCounts, files, task.cpus)}
    """

    stub:
    """
    ${formatStub(['conditioned', 'conditioning_variants'])}
    """
}
