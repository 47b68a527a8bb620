// The input files of the ABC and Enformer tests, which tests/predictors.py writes once per run of nf-test.
class PredictorInputs {
    // nf-test loads this class again for each test file, so only a system property lasts for the whole run.
    private static final String DIRECTORY_PROPERTY = 'raremap.predictorInputsDirectory'
    // The steps validate the user's parameters, but read only their staged inputs.
    static final Map ABC_OPTIONS = [genome: 'GRCh38', genes: 'genes.bed', outdir: 'out']

    static String getPath(String name) {
        return "${prepareDirectory()}/${name}".toString()
    }

    // The genes, and each assay's BAM file followed by its index.
    static Map getReadInputs() {
        return [
            genes: getPath('genes.bed'),
            atac: [getPath('atac.bam'), getPath('atac.bam.bai')],
            h3k27ac: [getPath('h3k27ac.bam'), getPath('h3k27ac.bam.bai')],
        ]
    }

    // Write `rows` as a tab-separated file, and return its path.
    static String writeRows(String name, List<List> rows) {
        new File(getPath(name)).text = rows.collect { row -> row.join('\t') + '\n' }.join('')
        return getPath(name)
    }

    // Return the files' directory. The first call replaces an earlier run's files, which may be from older code.
    private static String prepareDirectory() {
        if (System.getProperty(DIRECTORY_PROPERTY) == null) {
            def directory = new File(System.getenv('NFT_WORKDIR') ?: '.nf-test', 'predictors').canonicalFile
            assert directory.deleteDir()
            assert directory.mkdirs()
            def python = new ProcessBuilder('python', Step.ROOT + '/tests/predictors.py', directory.path).inheritIO().start()
            assert python.waitFor() == 0
            System.setProperty(DIRECTORY_PROPERTY, directory.path)
        }
        return System.getProperty(DIRECTORY_PROPERTY)
    }
}
