package preload

// These messages go between an agent and the hook that it wrote itself, so they need no version.
// Each is one line of JSON. The other end is python/nomad_elastic/preload/interpreter.py.

// plan is the first message to an interpreter. No list or map may be nil.
type plan struct {
	Argv []string `json:"argv"`
	// Modules are the listed ones, and Auto asks for all others too.
	Modules  []string             `json:"modules"`
	Auto     bool                 `json:"auto"`
	Excluded map[string]exclusion `json:"excluded"`
	Learned  []learnedImport      `json:"learned"`
	// Variables are set by a generation, so a module that reads one cannot be preloaded.
	Variables []string `json:"variables"`
	// Devices matches the paths that a waiting interpreter must not have open.
	Devices string `json:"devices"`
	// StartOverSeconds is for how long a script may still be started over.
	StartOverSeconds float64 `json:"patience"`
}

func emptyPlan(argv []string) plan {
	return plan{Argv: argv, Modules: []string{}, Excluded: map[string]exclusion{}, Learned: []learnedImport{}, Variables: []string{}}
}

// exclusion is why a module is not to be imported ahead.
type exclusion struct {
	// Problem completes a sentence that begins with "it".
	Problem string `json:"problem"`
	// Kept are the libraries that the module had imported before its problem.
	Kept []keptImport `json:"kept,omitempty"`
}

type keptImport struct {
	Name string `json:"name"`
	// Env holds the variables that the excluded module had set by then.
	Env map[string]*string `json:"env"`
}

// learnedImport is a module that a running script had to load.
type learnedImport struct {
	Name string `json:"name"`
	// ByScript is false where a library imported it by itself.
	ByScript bool `json:"by_script"`
	// Written holds the variables that had been set by then, and whether by the project's own code.
	Written map[string]bool `json:"written"`
}

// order is any later message to an interpreter.
type order struct {
	Learned []learnedImport `json:"learned,omitempty"`
	Launch  *launch         `json:"launch,omitempty"`
	// Acknowledged answers a report with Again.
	Acknowledged bool `json:"noted,omitempty"`
}

// launch turns an interpreter into a worker. Env holds changes, and nil unsets a variable.
type launch struct {
	Argv []string           `json:"argv"`
	Env  map[string]*string `json:"env"`
}

// report is a message from an interpreter, or from the worker that it has become.
type report struct {
	// Ready comes whenever it has nothing left to import, and Launched as the script begins.
	Ready    *progress `json:"ready"`
	Launched *progress `json:"launched"`
	// Cold is why it replaces itself with a fresh process.
	Cold string `json:"cold"`
	// After Exclude it does the same. With Again it exits instead, and with TooLate it goes on.
	Exclude  map[string]exclusion `json:"exclude"`
	Again    bool                 `json:"again"`
	TooLate  bool                 `json:"too_late"`
	Imported *learnedImport       `json:"imported"`
}

type progress struct {
	// Loaded is true if anything was imported ahead.
	Loaded bool `json:"loaded"`
	// Left gives the problem of each module that is wanted and was left to the script.
	Left map[string]string `json:"left"`
	// Learned counts the learned imports that it has dealt with.
	Learned int `json:"learned"`
}
