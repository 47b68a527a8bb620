// The parameters as the user typed them. Nextflow converts `010` and `20002_1065` to numbers, and lets a repeated
// parameter replace the earlier one, so the command line and the parameter file are read again.

// A map from name to text, or to a list of texts. Stops the run if a parameter is repeated in either source.
def readTypedParams() {
    def words = splitCommandLine(workflow.commandLine)
    def optionIndex = words.findIndexOf { word -> word == '-params-file' }
    def paramsFile = optionIndex >= 0 ? words[optionIndex + 1] : System.getenv('NXF_PARAMS_FILE')
    return (paramsFile ? readParamsFile(file(paramsFile, glob: false)) : [:]) + readOptions(words)
}

// Nextflow either quotes an argument, or escapes its special characters with backslashes.
def splitCommandLine(commandLine) {
    return commandLine.findAll(/'[^']*'|(?:\\.|\S)+/).collect { word -> word.startsWith("'") ? word.drop(1).dropRight(1) : word.replaceAll(/\\(.)/, '$1') }
}

def readOptions(words) {
    def values = [:]
    words.eachWithIndex { word, index ->
        if (word.startsWith('--')) {
            def parts = word.drop(2).split('=', 2)
            if (values.containsKey(parts[0])) {
                error("option --${parts[0]} is repeated. Pass it once, with commas between several values.")
            }
            values[parts[0]] = parts.size() > 1 ? parts[1] : words[index + 1]
        }
    }
    return values
}

def readParamsFile(path) {
    // YAML forbids the tabs that may indent JSON.
    def text = path.extension == 'json' ? path.getText('UTF-8').replace('\t', ' ') : path.getText('UTF-8')
    def values = [:]
    new org.yaml.snakeyaml.Yaml().compose(new StringReader(text))?.value?.each { entry ->
        def name = entry.keyNode.value
        if (values.containsKey(name)) {
            error("${path.toUriString()}: the key '${name}' is repeated on line ${entry.keyNode.startMark.line + 1}. Merge them into one.")
        }
        values[name] = entry.valueNode.nodeId.name() == 'sequence' ? entry.valueNode.value.collect { node -> node.value } : entry.valueNode.value
    }
    return values
}

// `typedValue` wherever Nextflow has made a number or a date of it. Other values keep Nextflow's form, as a bare flag
// has no text, and text may have had `${projectDir}` expanded.
def restoreText(value, typedValue) {
    if (value instanceof List && typedValue instanceof List) {
        return [value, typedValue].transpose().collect { item, typedItem -> item instanceof CharSequence ? item : typedItem }
    }
    def isConverted = value instanceof Number || value instanceof Date || (value instanceof Boolean && typedValue?.toString()?.toLowerCase() in ['yes', 'no', 'on', 'off'])
    return isConverted && typedValue instanceof CharSequence ? typedValue : value
}
