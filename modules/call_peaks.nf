include { formatStub ; formatTask } from './task'

// Calls accessible peaks with MACS.
process CALL_PEAKS {
    label 'process_medium'
    label 'process_long'
    label 'needs_macs'

    input:
    tuple val(meta), val(options), val(fileCounts), path(files, stageAs: 'inputs/??????/*')
    val packageDigest

    output:
    tuple val(meta), path('outputs'), emit: outputs

    script:
    """
    raremap_call_peaks.py <<< ${formatTask(meta, options, fileCounts, files, task.cpus)}
    """

    stub:
    """
    ${formatStub(['peaks'])}
    """
}
