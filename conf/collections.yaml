# Folders that hold several studies: the file that marks each kind, and the function that remakes its report.
comparison.csv: simstudy.papers.reproduce.remake
