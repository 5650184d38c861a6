"""What a grammar worker does with an upstream's answer, which is called the original here.

It is all the work whose cost a schema or that answer decides, and it needs no engine.
"""
