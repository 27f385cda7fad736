package run

// Snapshot is one consistent read of a job's keys.
type Snapshot struct {
	// Run is nil if the key is missing or unreadable.
	Run *Run
	// Index is the run key's modify index, or 0 if the key is missing.
	Index uint64
	// Held is true while a coordinator's session holds the run key.
	Held bool
	// Damaged says why the run key cannot be read. Newer marks a format from a later release.
	Damaged string
	Newer   bool

	// Full is true when the fields below were read too.
	Full bool
	// Members is sorted by id.
	Members []Entry
	// NP holds the np keys by name.
	NP map[string]Text
	// Service is the name that the job has claimed for its service, or empty.
	Service string
	// Unreadable names the member keys that could not be decoded, each with the reason.
	Unreadable []string
}

// Entry is a member's record as Consul holds it.
type Entry struct {
	*Member
	// Index is the key's modify index.
	Index uint64
	// Held is true while the member's session holds the key.
	Held bool
}

// Text is a plain-text key and its modify index.
type Text struct {
	Value string
	Index uint64
}

// Write replaces the run record, and sets np keys, in one transaction.
type Write struct {
	Run *Run
	// Index is the modify index that the run key must still have; 0 means that it must be missing.
	Index uint64
	// Seize is set when another session may hold the key.
	Seize bool
	// NP holds new values for np keys, each with the index that the key must still have.
	NP map[string]Text
}
