"""Imports a script's libraries before its generation begins, without changing what the script does.

interpreter   the life of a waiting process, from its plan to its launch
schedule      chooses what to import, and in which order
opening       reads the script, to find its imports and what it sets up before each
scope         what that reading knows of the script's names
evaluate      works out those of the script's expressions that have no effect
ahead         makes one import ahead of time, and finds the reasons not to
environment   hides the variables whose values are not known yet
native        what compiled libraries could read
surroundings  the state that an import starts from and leaves behind
watch         checks the running script against what was assumed
learn         tells the agent what else the running script imports
tap           hears of every import
places        tells the project's own modules from libraries
frameworks    what single libraries need
"""
