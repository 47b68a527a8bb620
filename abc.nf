#!/usr/bin/env nextflow

include { getUserParams ; startRun } from './modules/options'
include { PREDICT_ABC_LINKS } from './workflows/predict_abc_links'

workflow {
    startRun()
    PREDICT_ABC_LINKS(getUserParams(['genome', 'genes', 'outdir', 'atac', 'h3k27ac', 'peaks', 'elements', 'blocklist', 'hic', 'strongest_peaks', 'threshold']))
}
