include { JOIN_DELTAS } from '../modules/join_deltas'
include { PLAN_ENFORMER } from '../modules/plan_enformer'
include { PREDICT_DELTAS } from '../modules/predict_deltas'
include { findInputFiles ; findSiblings } from '../modules/files'
include { claimOutputDirectory ; publishOutputs } from '../modules/output_directory'
include { collectOutputs ; computePackageDigest ; createTask ; formatSoftwareVersions ; getFiles ; listOutputs } from '../modules/task'

// The FASTA file and those of its indexes that exist, by the steps' parameter names.
def findReferenceFiles(fasta) {
    return [fasta: fasta, fasta_fai: findSiblings(fasta, ["${fasta.name}.fai"]), fasta_gzi: findSiblings(fasta, ["${fasta.name}.gzi"])]
}

// A list of the directory that `model` names, or an empty list if PLAN_ENFORMER must download the model.
def findLocalModel(model) {
    return model ? [file(model.toString(), glob: false)].findAll { path -> path.isDirectory() } : []
}

// bin/raremap/commands/predict.py connects the same tasks for `raremap enformer`.
workflow PREDICT_ENFORMER_DELTAS {
    take:
    userParams

    main:
    def packageDigest = computePackageDigest()
    def userFiles = findInputFiles(userParams, ['variants', 'fasta', 'tracks'], [])
    def referenceFiles = findReferenceFiles(userFiles.fasta.first())
    def localModel = findLocalModel(userParams.model)
    def deltaOptions = userParams.subMap(['batch_size', 'device'])
    def claim = claimOutputDirectory('enformer', ['enformer'], userFiles)

    PLAN_ENFORMER(channel.value(createTask([:], userParams, userFiles + referenceFiles + [model: localModel])), packageDigest)
    ch_plan = PLAN_ENFORMER.out.outputs.map { _meta, directory -> directory }
    ch_plan.view { directory -> getFiles(directory, 'summary').first().text }

    ch_shard_tasks = ch_plan.flatMap { directory ->
        def model = localModel ?: getFiles(directory, 'model')
        listOutputs(directory, 'shard').collect { meta, shard -> createTask(meta, deltaOptions, referenceFiles + [shard: shard, model: model]) }
    }
    PREDICT_DELTAS(ch_shard_tasks, packageDigest)

    // If a task failed, the list of predictions is incomplete and must not be joined.
    ch_join_task = ch_plan
        .combine(collectOutputs(PREDICT_DELTAS.out.outputs, 'directories', ['shard_index']))
        .filter { planDirectory, predictions -> predictions.directories.size() == getFiles(planDirectory, 'shard').size() }
        .map { _planDirectory, predictions -> createTask([:], [:], [deltas: getFiles(predictions.directories, 'deltas')]) }
    JOIN_DELTAS(ch_join_task, packageDigest)

    ch_outputs = PLAN_ENFORMER.out.outputs.mix(PREDICT_DELTAS.out.outputs, JOIN_DELTAS.out.outputs)
    ch_versions = ch_outputs.map { _meta, directory -> directory }.toList().map { directories -> formatSoftwareVersions(directories) }
    JOIN_DELTAS.out.outputs.combine(ch_versions).view { _meta, directory, versions ->
        def outputs = [
            'enformer_deltas.tsv.gz': getFiles(directory, 'deltas').first(),
            'pipeline_info/enformer_software_versions.yml': versions,
        ]
        "Results are in ${publishOutputs(claim, outputs)}."
    }
}
