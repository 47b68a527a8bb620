include { CALL_PEAKS } from '../modules/call_peaks'
include { PREDICT_LINKS } from '../modules/predict_links'
include { findInputFiles ; findSiblings } from '../modules/files'
include { claimOutputDirectory ; publishOutputs } from '../modules/output_directory'
include { computePackageDigest ; createTask ; formatSoftwareVersions ; getFiles } from '../modules/task'

// Each BAM file, followed by the index that htslib would select, if one exists. Indexes in `paths` are ignored.
def addBamIndexes(paths) {
    return paths
        .findAll { path -> !(path.extension in ['bai', 'csi']) }
        .collectMany { path ->
            def indexNames = ["${path.name}.csi", "${path.baseName}.csi", "${path.name}.bai", "${path.baseName}.bai"]
            [path] + findSiblings(path, indexNames).take(1)
        }
}

// bin/raremap/commands/predict.py connects the same tasks for `raremap abc`.
workflow PREDICT_ABC_LINKS {
    take:
    userParams

    main:
    def packageDigest = computePackageDigest()
    def userFiles = findInputFiles(userParams, ['genes'], ['atac', 'h3k27ac', 'peaks', 'elements', 'blocklist', 'hic'])
    def inputs = userFiles + [atac: addBamIndexes(userFiles.atac), h3k27ac: addBamIndexes(userFiles.h3k27ac)]
    def needsPeakCalling = inputs.atac && !inputs.peaks && !inputs.elements
    def claim = claimOutputDirectory('abc', needsPeakCalling ? ['abc_peaks', 'abc_links'] : ['abc_links'], inputs)

    if (needsPeakCalling) {
        CALL_PEAKS(channel.value(createTask([:], userParams, inputs.subMap(['genes', 'atac', 'h3k27ac']))), packageDigest)
        ch_peak_outputs = CALL_PEAKS.out.outputs
        ch_inputs = ch_peak_outputs.map { _meta, directory -> inputs + [peaks: getFiles(directory, 'peaks')] }
    }
    else {
        ch_peak_outputs = channel.empty()
        ch_inputs = channel.value(inputs)
    }
    PREDICT_LINKS(ch_inputs.map { linkInputs -> createTask([:], userParams, linkInputs) }, packageDigest)

    // If a task failed, there are no links and nothing is published.
    ch_directories = ch_peak_outputs.mix(PREDICT_LINKS.out.outputs).map { _meta, directory -> directory }.toList()
    ch_directories
        .filter { directories -> !getFiles(directories, 'links').isEmpty() }
        .view { directories ->
            def outputs = [
                'abc_links.tsv': getFiles(directories, 'links').first(),
                'pipeline_info/abc_software_versions.yml': formatSoftwareVersions(directories),
            ]
            def calledPeaks = needsPeakCalling ? ['abc_peaks.narrowPeak': getFiles(directories, 'peaks').first()] : [:]
            def summary = getFiles(directories, 'summary').first().text
            "${summary}Results are in ${publishOutputs(claim, outputs + calledPeaks)}."
        }
}
