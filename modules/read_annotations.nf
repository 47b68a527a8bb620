include { formatStub ; formatTag ; formatTask } from './task'

// Reads one annotation file at the stored sites.
process READ_ANNOTATIONS {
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
    raremap_read_annotations.py <<< ${formatTask(meta, options, fileCounts, files, task.cpus)}
    """

    stub:
    """
    ${formatStub(['values'])}
    """
}
