#!/usr/bin/env nextflow

include { formatUsage ; getStudyParams ; isSet ; startRun } from './modules/options'
include { RUN_STUDY } from './workflows/run_study'

workflow {
    if (isSet(params.help) || isSet(params.version)) {
        println("raremap ${workflow.manifest.version}${isSet(params.help) ? formatUsage() : ''}")
        return
    }
    startRun()
    RUN_STUDY(getStudyParams())
}
