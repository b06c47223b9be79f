"""Other projects' ways of declaring a gang, converted to `moorage_schemas.gangs`.

table         every dialect, and `mark`, which writes the result on a pod or an object
dialect       what one entry of the table is
partial_dumps what stands in for a PodGroup that the files lack
coscheduling  scheduler-plugins, and Koordinator, which shares its labels
volcano, kai, kueue, jobset, lws
"""
