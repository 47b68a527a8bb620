import groovy.json.JsonSlurperClassic
import java.util.zip.ZipFile

// Reads the zip archives that steps exchange. bin/raremap/formats/archive.py defines the format of a record.
class Archive {
    private static final String PRINT_TABLE = '''
import sys, zipfile, pandas
print(pandas.read_parquet(zipfile.ZipFile(sys.argv[1]).open(sys.argv[2])).to_json(orient="records"))
'''

    static List<String> listMembers(String path) {
        return new ZipFile(path).withCloseable { archive -> archive.entries().toList()*.name.toSorted() }
    }

    // The record's `record_type`, `format_version` and JSON `fields`.
    static Map readHeader(String path) {
        return new ZipFile(path).withCloseable { archive ->
            def json = archive.getInputStream(archive.getEntry('header.json')).getText('UTF-8')
            new JsonSlurperClassic().parseText(json)
        }
    }

    // One map for each row of a data frame field. The field is Parquet, so Python converts it to JSON.
    static List<Map> readTable(String path, String fieldName) {
        def python = new ProcessBuilder('python', '-c', PRINT_TABLE, path, fieldName + '.parquet')
            .redirectError(ProcessBuilder.Redirect.INHERIT)
            .start()
        def json = python.inputStream.getText('UTF-8')
        assert python.waitFor() == 0
        return new JsonSlurperClassic().parseText(json)
    }
}
