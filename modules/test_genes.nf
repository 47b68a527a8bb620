include { formatStub ; formatTag ; formatTask } from './task'

// Runs every test on one shard's genes.
process TEST_GENES {
    tag "${formatTag(meta)}"
    label 'process_single'

    input:
    tuple val(meta), val(options), val(fileCounts), path(files, stageAs: 'inputs/??????/*')
    val packageDigest

    output:
    tuple val(meta), path('outputs'), emit: outputs

    script:
    """
    raremap_test_genes.py <<< ${formatTask(meta, options, fileCounts, files, task.cpus)}
    """

    stub:
    """
    ${formatStub(['tests'], [tests: [contigs: ['1']]])}
    """
}
