include { formatStub ; formatTag ; formatTask } from './task'

// Reads one group's files as genes with intervals or lists of variants.
process BUILD_SETS {
    tag "${formatTag(meta)}"
    label 'process_single'

    input:
    tuple val(meta), val(options), val(fileCounts), path(files, stageAs: 'inputs/??????/*')
    val packageDigest

    output:
    tuple val(meta), path('outputs'), emit: outputs

    script:
    """
    raremap_build_sets.py <<< ${formatTask(meta, options, fileCounts, files, task.cpus)}
    """

    stub:
    """
    ${formatStub(['sets', 'diagnostics', 'group_digests'])}
    """
}
