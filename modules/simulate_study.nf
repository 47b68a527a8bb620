include { formatStub ; formatTask } from './task'

// Simulates the demo's study.
process SIMULATE_STUDY {
    label 'process_single'

    input:
    tuple val(meta), val(options), val(fileCounts), path(files, stageAs: 'inputs/??????/*')
    val packageDigest

    output:
    tuple val(meta), path('outputs'), emit: outputs

    script:
    """
    raremap_simulate_study.py <<< ${formatTask(meta, options, fileCounts, files, task.cpus)}
    """

    stub:
    """
    ${formatStub(['study'])}
    rm outputs/study && mkdir outputs/study && cd outputs/study
    touch genotypes.vcf phenotypes.tsv groups.csv
    printf '%s\\n' 'genotypes: /genotypes.vcf' 'phenotypes: /phenotypes.tsv' 'input: /groups.csv' > params.yaml
    """
}
