reports:                    # a table of your own reports and their evidence; docs/emad.md describes it
work_dir: work              # prepared scans, each run's records, the audit log. It holds patient data.
device: auto                # auto is every GPU, or else the CPU. Or cpu, mps, or a list such as cuda:0,cuda:1
synthetic: false            # true marks every result as made from synthetic data

# How many days a record may lie from a visit and still belong to it. docs/cohorts.md has the rules.
windows:
  same_visit: 60            # diagnoses this close together are one visit
  cognition: 90             # test scores, and your further measures
  laboratory: 365           # blood, CSF and PET
  scan: 180                 # scans, and volumes from them

# The unit of a measure, if it is not the one in docs/sites.md; for example, hippocampus: mL.
units:

spelling:
  date_order:               # day-first or month-first; blank takes the only order that fits
  decimal:                  # point or comma; blank takes the only one that fits
  sheet:                    # of a workbook with several tables
  missing: []               # codes that mean missing, beside blank and NA; for example [-4, 999]

scans:
  space: native             # native: raw heads. mni152: already skull-stripped and in template space.
                            # crop: cut around one hippocampus, to teach outlines only.
  labels: freesurfer        # how label maps are numbered: freesurfer or dlmuse
  regions:                  # or your own numbers, such as {left_hippocampus: 1, right_hippocampus: 2}
  analyze_orientation:      # where an Analyze file's axes point, such as ASL. Without it, none is read.
  freesurfer:               # a subjects folder of FreeSurfer or FastSurfer, for regions and their volumes
  atlas:                    # a CerebrA file, to find the regions of scans that have no label map
  download_atlas: false     # true fetches CerebrA from TemplateFlow where `atlas` is blank

policy:
  min_people: 10            # no result about fewer people is released
  secure_sum: true          # send updates and statistics only masked
  min_contributors: 3       # and only into sums over at least this many sites
  privacy:                  # differential privacy over all runs, such as {epsilon: 8, delta: 1e-5, per_run: 4}
  release_results: true     # this site's own test results; false keeps them inside the overall figures
  approve_plans: true       # each plan waits for `hippofed site approve`; false accepts any that these settings allow
  recipes: [emad, classifier, logic]  # the recipes that this site will train
  stages:                   # and their stages, such as [pt, sft]; blank allows all
  models:                   # the pretrained models that this site will load
    - HuggingFaceTB/SmolLM2-135M-Instruct
    - sentence-transformers/all-MiniLM-L6-v2
    - facebook/dinov2-small
  writer_hosts: []          # hosts beyond this machine whose model may read records to write reference reports
