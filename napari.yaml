name: napari-refpr
display_name: Reference Phase Retrieval
icon: napari_refpr:icon.svg
categories: [Simulation, Image Processing, Registration]
contributions:
  commands:
    - id: napari-refpr.reference
      title: Make or learn a reference
      python_name: napari_refpr.widgets.reference.widget:ReferenceWidget
    - id: napari-refpr.simulate
      title: Simulate camera frames
      python_name: napari_refpr.widgets.simulate.widget:SimulateWidget
    - id: napari-refpr.reconstruct
      title: Reconstruct a hologram or camera frames
      python_name: napari_refpr.widgets.reconstruct.widget:ReconstructWidget
    - id: napari-refpr.average
      title: Pick, classify and average particles
      python_name: napari_refpr.widgets.average.widget:AverageWidget
    - id: napari-refpr.write
      title: Save as OME-TIFF
      python_name: napari_refpr.widgets.writer:write_layer
    - id: napari-refpr.cell
      title: Open the cell sample
      python_name: napari_refpr.widgets.samples:load_cell
    - id: napari-refpr.beads
      title: Open the beads sample
      python_name: napari_refpr.widgets.samples:load_beads
    - id: napari-refpr.particle
      title: Open the particle sample
      python_name: napari_refpr.widgets.samples:load_particle
    - id: napari-refpr.pores
      title: Open the pore tiles sample
      python_name: napari_refpr.widgets.samples:load_pores
    - id: napari-refpr.pore_field
      title: Open the pore field sample
      python_name: napari_refpr.widgets.samples:load_pore_field
    - id: napari-refpr.mixed_pores
      title: Open the mixed pores sample
      python_name: napari_refpr.widgets.samples:load_mixed_pores
    - id: napari-refpr.off_axis
      title: Open the off-axis hologram sample
      python_name: napari_refpr.widgets.samples:load_off_axis
    - id: napari-refpr.in_line
      title: Open the in-line hologram sample
      python_name: napari_refpr.widgets.samples:load_in_line
    - id: napari-refpr.time_lapse
      title: Open the hologram time-lapse sample
      python_name: napari_refpr.widgets.samples:load_time_lapse
  widgets:
    - {command: napari-refpr.reference, display_name: Reference, tabify: true}
    - {command: napari-refpr.simulate, display_name: Simulate, tabify: true}
    - {command: napari-refpr.reconstruct, display_name: Reconstruct, tabify: true}
    - {command: napari-refpr.average, display_name: Average, tabify: true}
  menus:
    napari/file/acquire:
      - command: napari-refpr.simulate
      - command: napari-refpr.reference
    napari/layers/transform:
      - command: napari-refpr.reconstruct
    napari/layers/register:
      - command: napari-refpr.average
  # No reader: one that claimed TIFFs would put a chooser dialog in front of every TIFF.
  writers:
    - command: napari-refpr.write
      display_name: OME-TIFF with calibration
      layer_types: [image]
      filename_extensions: [.ome.tif, .ome.tiff]
  sample_data:
    - {command: napari-refpr.cell, key: cell, display_name: Cell (a real micrograph)}
    - {command: napari-refpr.beads, key: beads, display_name: Beads (a z-stack)}
    - {command: napari-refpr.particle, key: particle, display_name: Particle (to expose many times)}
    - {command: napari-refpr.pores, key: pores, display_name: Pores (noisy 8-fold tiles)}
    - {command: napari-refpr.pore_field, key: pore-field, display_name: Pore field (to pick from)}
    - {command: napari-refpr.mixed_pores, key: mixed-pores, display_name: Mixed pores (two kinds in two channels)}
    - {command: napari-refpr.off_axis, key: off-axis, display_name: Off-axis hologram (532 nm)}
    - {command: napari-refpr.in_line, key: in-line, display_name: In-line hologram (532 nm)}
    - {command: napari-refpr.time_lapse, key: time-lapse, display_name: Hologram time-lapse (532 nm)}
