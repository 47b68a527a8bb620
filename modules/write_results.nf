include { formatStub ; formatTask } from './task'

// Adds the fine-mapping tables, the summary and the report.
process WRITE_RESULTS {
    label 'process_single'
    // A report that was discarded must be attempted again under -resume.
    cache false

    input:
    tuple val(meta), val(options), val(fileCounts), path(files, stageAs: 'inputs/??????/*')
    val packageDigest

    output:
    tuple val(meta), path('outputs'), emit: outputs

    script:
    def taskMeta = task.attempt > 2 ? meta + [was_killed: true] : meta
    """
    raremap_write_results.py <<< ${formatTask(taskMeta, options, fileCounts, files, task.cpus)}
    """

    stub:
    """
    ${formatStub(['results'])}
    rm outputs/results && mkdir outputs/results && cd outputs/results
    touch summary.txt genes.tsv variants.tsv report.html
    """
}
