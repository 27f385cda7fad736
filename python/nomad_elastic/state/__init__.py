"""Keeps a script's training state across generations.

A Session follows one training loop. It saves the loop's Objects to a keeper, which is the member's
Agent or, under another launcher, a Directory. One rank's state is two files: a pickled head, and a
body of raw tensors. Replicas have equal bodies, so a survivor need not fetch one.
"""
