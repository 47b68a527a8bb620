#!/usr/bin/env nextflow

include { getUserParams ; startRun } from './modules/options'
include { PREDICT_ENFORMER_DELTAS } from './workflows/predict_enformer_deltas'

workflow {
    startRun()
    PREDICT_ENFORMER_DELTAS(getUserParams(['variants', 'fasta', 'tracks', 'outdir', 'model', 'variants_per_shard', 'batch_size', 'device']))
}
