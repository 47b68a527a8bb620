include { formatStub ; formatTask } from './task'

// Compiles the Numba kernels once for all tasks.
process COMPILE_KERNELS {
    label 'process_single'

    input:
    tuple val(meta), val(options), val(fileCounts), path(files, stageAs: 'inputs/??????/*')
    val packageDigest

    output:
    tuple val(meta), path('outputs'), emit: outputs

    script:
    """
    raremap_compile_kernels.py <<< ${formatTask(meta, options, fileCounts, files, task.cpus)}
    """

    stub:
    """
    ${formatStub(['kernels'])}
    """
}
