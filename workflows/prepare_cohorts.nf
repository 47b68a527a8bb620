include { PREPARE_COHORT } from '../modules/prepare_cohort'
include { createTask ; getFiles ; mergeMaps } from '../modules/task'

// Sample and variant QC, and the null models, of each trait.
workflow PREPARE_COHORTS {
    take:
    ch_study // value: from PREPARE_GENOTYPES
    ch_phenotypes // [[trait], phenotypes], in the order of `trait`
    packageDigest

    main:
    PREPARE_COHORT(
        ch_phenotypes.combine(ch_study).map { meta, phenotypes, study ->
            def inputs = study.subMap(['stores', 'kernels']) + [
                phenotypes: phenotypes,
                sets: getFiles(study.sets, 'sets'),
                structure: getFiles(study.structure, 'structure'),
                variant_index: getFiles(study.variant_index, 'variant_index'),
            ]
            createTask(meta, study.plan.options.prepare_cohort, inputs)
        },
        packageDigest,
    )
    ch_traits = ch_phenotypes.map { meta, _phenotypes -> meta.trait }.toList().map { traits -> [traits: traits] }
    ch_cohorts = PREPARE_COHORT.out.outputs.toList().map { items -> [cohorts: items.collectEntries { meta, directory -> [meta.trait, directory] }] }

    emit:
    // value: `ch_study` with `cohorts`, the output directories by trait in the order of `trait`, and `diagnostics` so far
    study = mergeMaps([ch_study, ch_traits, ch_cohorts]).map { study ->
        def cohorts = study.cohorts.subMap(study.traits)
        def directories = study.sets + study.genotype_parts + study.variant_index + study.structure + cohorts.values()
        study + [cohorts: cohorts, diagnostics: getFiles(directories, 'diagnostics')]
    }
    outputs = PREPARE_COHORT.out.outputs
}
