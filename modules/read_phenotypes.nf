include { formatStub ; formatTask } from './task'

// Splits the phenotype table into a sample list and one file for each trait.
process READ_PHENOTYPES {
    label 'process_single'

    input:
    tuple val(meta), val(options), val(fileCounts), path(files, stageAs: 'inputs/??????/*')
    val packageDigest

    output:
    tuple val(meta), path('outputs'), emit: outputs

    script:
    """
    raremap_read_phenotypes.py <<< ${formatTask(meta, options, fileCounts, files, task.cpus)}
    """

    stub:
    """
    ${formatStub(['samples', 'phenotypes'], [phenotypes: [trait: 'status']])}
    """
}
