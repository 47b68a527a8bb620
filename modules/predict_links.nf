include { formatStub ; formatTask } from './task'

// Scores enhancer-gene links by the ABC model.
process PREDICT_LINKS {
    label 'process_single'
    label 'process_long'

    input:
    tuple val(meta), val(options), val(fileCounts), path(files, stageAs: 'inputs/??????/*')
    val packageDigest

    output:
    tuple val(meta), path('outputs'), emit: outputs

    script:
    """
    raremap_predict_links.py <<< ${formatTask(meta, options, fileCounts, files, task.cpus)}
    """

    stub:
    """
    ${formatStub(['links', 'summary'])}
    """
}
