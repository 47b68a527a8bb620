include { formatStub ; formatTask } from './task'

// Writes the variants to annotate as a sites-only VCF.
process WRITE_SITES {
    label 'process_single'

    input:
    tuple val(meta), val(options), val(fileCounts), path(files, stageAs: 'inputs/??????/*')
    val packageDigest

    output:
    tuple val(meta), path('outputs'), emit: outputs

    script:
    """
    raremap_write_sites.py <<< ${formatTask(meta, options, fileCounts, files, task.cpus)}
    """

    stub:
    """
    ${formatStub(['results'])}
    rm outputs/results && mkdir outputs/results && cd outputs/results
    touch summary.txt sites.vcf.gz
    """
}
