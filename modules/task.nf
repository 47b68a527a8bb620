// The protocol between a process and its script. bin/raremap/workflow/task.py is the other side.
include { computeDigest ; readJson ; convertToList } from './files'

// A process's input tuple. `inputs` maps each of the step's parameter names to a file or a list of files.
// Maps are passed as JSON, because Nextflow 24.10 hashes only their values.
def createTask(meta, options, inputs) {
    def fileLists = inputs.collectEntries { name, files -> [name, convertToList(files)] }
    def fileCounts = fileLists.collectEntries { name, files -> [name, files.size()] }
    return [meta, groovy.json.JsonOutput.toJson(options), groovy.json.JsonOutput.toJson(fileCounts), fileLists.values().collectMany { files -> files }]
}

// The script's standard input, as one shell word: the task, with its staged files by parameter name.
def formatTask(meta, options, fileCounts, files, threadCount) {
    def stagedFiles = convertToList(files)
    def fileCountsByName = new groovy.json.JsonSlurper().parseText(fileCounts)
    def names = fileCountsByName.collectMany { name, fileCount -> [name] * fileCount }
    def inputs = fileCountsByName.collectEntries { name, _fileCount -> [name, []] }
    [names, stagedFiles].transpose().each { name, path -> inputs[name].add(path.toString()) }
    def originalPaths = stagedFiles.collectEntries { path -> [path.toString(), path.toRealPath().toUriString()] }
    return quote(groovy.json.JsonOutput.toJson([meta: meta, options: options, inputs: inputs, original_paths: originalPaths, thread_count: threadCount]))
}

// A tag becomes part of a scheduler's job name, so users' text is reduced to safe characters.
def formatTag(meta) {
    return meta.subMap(['trait', 'group', 'file_index', 'part_index', 'shard_index']).values().join('.').replaceAll(/[^\w.-]/, '_')
}

// Commands that write empty outputs and their manifest. `metas` maps an output's name to its meta.
def formatStub(names, metas = [:]) {
    def manifest = [environment: '', outputs: names.collect { name -> [name: name, file: name, meta: metas[name] ?: [:]] }]
    return "mkdir outputs && (cd outputs && touch ${names.join(' ')} && echo ${quote(groovy.json.JsonOutput.toJson(manifest))} > manifest.json)"
}

// [meta, file] for each of a task's outputs called `name`, in the manifest's order.
def listOutputs(outputDirectory, name) {
    def entries = readJson(outputDirectory.resolve('manifest.json')).outputs.findAll { entry -> entry.name == name }
    return entries.collect { entry -> [new TreeMap(entry.meta), outputDirectory.resolve(entry.file)] }
}

// The files called `name` among the outputs of one task or of a list of tasks.
def getFiles(outputDirectories, name) {
    return convertToList(outputDirectories).collectMany { directory -> listOutputs(directory, name).collect { _meta, path -> path } }
}

// The output directories of [meta, directory] items, ordered by `metaKeys`, so that -resume sees the same list.
def sortOutputs(items, metaKeys) {
    def compare = { left, right -> metaKeys.collect { key -> left[0][key] <=> right[0][key] }.find { order -> order != 0 } ?: 0 }
    return items.toSorted(compare).collect { _meta, directory -> directory }
}

// A value channel of a map with one entry, `name`: the sorted output directories of all of a process's tasks.
def collectOutputs(ch_outputs, name, metaKeys) {
    return ch_outputs.toList().map { items -> [(name): sortOutputs(items, metaKeys)] }
}

// A value channel of the union of the maps in several value channels.
def mergeMaps(channels) {
    return channels.inject { ch_merged, ch_next -> ch_merged.combine(ch_next).map { merged, next -> merged + next } }.first()
}

// A copy of a file whose path and timestamp depend only on its content. The tasks that read it are resumed even if
// the task that wrote it ran again.
def storeByContent(path) {
    def storedPath = workflow.workDir.resolve('by_content').resolve(computeDigest(path))
    if (!storedPath.exists()) {
        storedPath.parent.mkdirs()
        path.copyTo(storedPath.resolveSibling(UUID.randomUUID().toString())).moveTo(storedPath)
    }
    return storedPath
}

// The text of software_versions.yml, from the manifest of each task.
def formatSoftwareVersions(outputDirectories) {
    def environments = outputDirectories.collect { directory -> readJson(directory.resolve('manifest.json')).environment }
    return "raremap: ${workflow.manifest.version}\nrunner: Nextflow ${workflow.nextflow.version}\nsteps:\n${environments.toUnique().toSorted().join('')}".toString()
}

// Nextflow hashes a task's script but not the modules that it imports. Every task takes this digest of them as an
// input, so that -resume never serves the results of older code.
def computePackageDigest() {
    def directory = projectDir.resolve('bin/raremap')
    def lines = []
    directory.eachFileRecurse { path ->
        if (path.extension in ['py', 'yaml', 'html', 'css', 'js', 'json']) {
            lines.add("${directory.relativize(path)} ${computeDigest(path)}")
        }
    }
    return computeDigest(lines.toSorted().join('\n'))
}

def quote(text) {
    return "'" + text.replace("'", "'\\''") + "'"
}
