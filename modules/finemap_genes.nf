include { formatStub ; formatTag ; formatTask } from './task'

// Ranks the variants of one shard's significant genes.
process FINEMAP_GENES {
    tag "${formatTag(meta)}"
    label 'process_single'
    label 'error_optional'

    input:
    tuple val(meta), val(options), val(fileCounts), path(files, stageAs: 'inputs/??????/*')
    val packageDigest

    output:
    tuple val(meta), path('outputs'), emit: outputs

    script:
    """
    raremap_finemap_genes.py <<< ${formatTask(meta, options, fileCounts, files, task.cpus)}
    """

    stub:
    """
    ${formatStub(['finemapping'])}
    """
}
