import pipeline

pipeline.register()
