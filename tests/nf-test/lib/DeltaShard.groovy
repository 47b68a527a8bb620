import groovy.json.JsonSlurper
import java.util.zip.ZipFile

// Reads the `shard` and `deltas` archives of the Enformer processes.
class DeltaShard {
    static final String PRINT_VARIANTS = '''
import sys, zipfile, pandas
print(pandas.read_parquet(zipfile.ZipFile(sys.argv[1]).open("variants.parquet")).to_json(orient="records"))
'''

    // One map per row of the shard's variant table. The table is Parquet, so Python converts it to JSON.
    static List<Map> readVariants(shardPath) {
        def python = new ProcessBuilder('python', '-c', PRINT_VARIANTS, shardPath.toString())
            .redirectError(ProcessBuilder.Redirect.INHERIT)
            .start()
        def json = python.inputStream.text
        assert python.waitFor() == 0
        return new JsonSlurper().parseText(json)
    }

    // The track index of each output column.
    static Map readTracks(shardPath) {
        return new ZipFile(shardPath.toString()).withCloseable { zip ->
            new JsonSlurper().parse(zip.getInputStream(zip.getEntry('header.json')).bytes).fields.tracks
        }
    }
}
