_target_: simstudy.measures.selection.selection
