// The oracle study as the local executor runs it. Process tests replay its tasks and expect the same outputs.
class LocalRun {
    static final String ORACLE_DIRECTORY = "${Step.ROOT}/tests/data/oracle"
    // A system property lasts for one nf-test invocation, even if this class is loaded again for each test file.
    private static final String DIRECTORY_PROPERTY = 'raremap.localRunDirectory'

    // Groovy source text of the input tuple of the step's task.
    static String formatTask(String step) {
        def task = getTask(step)
        return Step.formatTask(task.meta, task.options, task.inputs)
    }

    static String getOutputDirectory(String step) {
        return getTask(step).output_directory
    }

    // Asserts that the process has the local task's meta and outputs, and the same bytes in every file.
    // `variablePaths` are files, relative to the output directory, that must exist but may differ.
    static void assertSameOutputs(process, String step, List<String> variablePaths = []) {
        def actualDirectory = Step.getOutputDirectory(process)
        def expectedDirectory = getOutputDirectory(step)
        assert process.out.outputs[0][0] == getTask(step).meta

        def actualManifest = Step.readJson("${actualDirectory}/manifest.json")
        def expectedManifest = Step.readJson("${expectedDirectory}/manifest.json")
        assert actualManifest == expectedManifest

        def actualDigests = computeDigests(actualDirectory)
        def expectedDigests = computeDigests(expectedDirectory)
        assert actualDigests.keySet() == expectedDigests.keySet()
        def differingPaths = actualDigests.keySet().findAll { path -> actualDigests[path] != expectedDigests[path] }
        // The manifests were compared as JSON, in which the order of keys is irrelevant.
        assert (differingPaths - variablePaths - 'manifest.json').isEmpty()
    }

    private static Map getTask(String step) {
        def tasks = Step.readJson("${runStudyOnce()}/tasks.json")[step]
        assert tasks.size() == 1
        return tasks.first()
    }

    // Returns the run's directory. The first call replaces an earlier invocation's, which may be from older code.
    private static synchronized String runStudyOnce() {
        if (System.getProperty(DIRECTORY_PROPERTY) == null) {
            def directory = new File(System.getenv('NFT_WORKDIR') ?: '.nf-test', 'local_run').canonicalFile
            assert directory.deleteDir()
            def python = new ProcessBuilder('python', Step.ROOT + '/tests/nf-test/work.py', directory.path).inheritIO().start()
            assert python.waitFor() == 0
            System.setProperty(DIRECTORY_PROPERTY, directory.path)
        }
        return System.getProperty(DIRECTORY_PROPERTY)
    }

    // The digest of every file under `directory`, by relative path.
    private static Map<String, String> computeDigests(String directory) {
        def root = new File(directory)
        def digests = [:]
        root.eachFileRecurse(groovy.io.FileType.FILES) { file -> digests[root.relativePath(file)] = file.bytes.sha256() }
        return digests
    }
}
