include { formatStub ; formatTag ; formatTask } from './task'

// Learns one trait and group's annotation weights for each fold.
process FIT_WEIGHTS {
    tag "${formatTag(meta)}"
    label 'process_medium'
    label 'process_shared_cpus'
    label 'process_gpu'

    input:
    tuple val(meta), val(options), val(fileCounts), path(files, stageAs: 'inputs/??????/*')
    val packageDigest
    // conf/base.config divides one machine's cores between the concurrent fits.
    val groupCount

    output:
    tuple val(meta), path('outputs'), emit: outputs

    script:
    """
    raremap_fit_weights.py <<< ${formatTask(meta, options, fileCounts, files, task.cpus)}
    """

    stub:
    """
    ${formatStub(['weights', 'diagnostics'])}
    """
}
