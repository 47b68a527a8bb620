include { formatStub ; formatTag ; formatTask } from './task'

// Decodes one part of one genotype file into a sparse store and markers.
process EXTRACT_GENOTYPES {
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
    raremap_extract_genotypes.py <<< ${formatTask(meta, options, fileCounts, files, task.cpus)}
    """

    stub:
    """
    ${formatStub(['store', 'markers', 'diagnostics'], [store: [contigs: ['1']]])}
    """
}
