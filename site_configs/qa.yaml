# A hippofed site that holds questions and answers, for the logic recipe: VQA-RAD, PathVQA, PubMedQA, MedXpertQA, or
# your own. docs/logic.md shows the layouts.
# `hippofed site init` adds the settings that all cohorts share, from shared/rest.yaml.
format: 1
name: qa                    # as the coordinator sees it
cohort: qa
data: questions             # a JSON or JSON Lines file, or a folder of them, relative to this file
scan_folder:                # the images and volumes, if they do not lie under `data`
official_splits: true       # where the files give them; false always splits by image
