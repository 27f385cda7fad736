package sim

import (
	"maps"
	"reflect"
	"slices"
	"strings"

	"nomad-driver-elastic/internal/core/run"
)

// Session stands for a Consul session. Zero is none.
type Session int

// Store is one job's keys in a fake Consul. Package store's contract test holds it to the real one.
// Its zero value is empty.
type Store struct {
	index uint64
	// keys is replaced, never changed, so it is its own snapshot.
	keys        *run.Snapshot
	head        *run.Snapshot
	holder      Session
	sessions    map[string]Session
	lastSession Session
}

// Read returns all keys, or just the run record. The pointer stays the same until they change.
func (s *Store) Read(full bool) *run.Snapshot {
	if s.keys == nil {
		s.keys, s.head = &run.Snapshot{Full: true}, &run.Snapshot{}
	}
	if full {
		return s.keys
	}
	return s.head
}

func (s *Store) change(edit func(keys *run.Snapshot)) {
	keys := *s.Read(true)
	s.index++
	edit(&keys)
	if keys.Index != s.keys.Index {
		s.head = &run.Snapshot{
			Run: keys.Run, Index: keys.Index, Held: keys.Held, Damaged: keys.Damaged, Newer: keys.Newer,
		}
	}
	s.keys = &keys
}

func (s *Store) find(member string) (int, bool) {
	return slices.BinarySearchFunc(s.Read(true).Members, member, func(e run.Entry, id string) int {
		return strings.Compare(e.ID, id)
	})
}

// Session returns the session that a member has now.
func (s *Store) Session(member string) Session { return s.sessions[member] }

// Publish writes a member's key, with a new session if it has none, and returns that session.
func (s *Store) Publish(member run.Member) Session {
	if s.sessions == nil {
		s.sessions = map[string]Session{}
	}
	if s.sessions[member.ID] == 0 {
		s.lastSession++
		s.sessions[member.ID] = s.lastSession
	}
	i, exists := s.find(member.ID)
	if !exists || !s.keys.Members[i].Held || !reflect.DeepEqual(&s.keys.Members[i].Report, &member.Report) {
		s.change(func(keys *run.Snapshot) {
			rest := keys.Members[i:]
			if exists {
				rest = rest[1:]
			}
			entry := run.Entry{Member: &member, Index: s.index, Held: true}
			keys.Members = slices.Concat(keys.Members[:i], []run.Entry{entry}, rest)
		})
	}
	return s.sessions[member.ID]
}

// Commit carries out a write, and reports whether it took effect.
func (s *Store) Commit(member string, session Session, w run.Write) bool {
	stored := s.Read(true)
	if w.Index != stored.Index {
		return false
	}
	if session == 0 || session != s.sessions[member] || (stored.Held && s.holder != session && !w.Seize) {
		return false
	}
	for key, text := range w.NP {
		if text.Index != stored.NP[key].Index {
			return false
		}
	}
	s.change(func(keys *run.Snapshot) {
		if w.Seize || !keys.Held || !reflect.DeepEqual(w.Run, keys.Run) {
			keys.Run, keys.Index, keys.Held, keys.Damaged, keys.Newer = w.Run, s.index, true, "", false
		}
		for key, text := range w.NP {
			s.setNP(keys, key, text.Value)
		}
	})
	s.holder = session
	return true
}

// SetNP writes an np key as an operator would.
func (s *Store) SetNP(key, value string) {
	s.change(func(keys *run.Snapshot) { s.setNP(keys, key, value) })
}

func (s *Store) setNP(keys *run.Snapshot, key, value string) {
	if old, exists := keys.NP[key]; !exists || old.Value != value {
		texts := map[string]run.Text{}
		maps.Copy(texts, keys.NP)
		texts[key] = run.Text{Value: value, Index: s.index}
		keys.NP = texts
	}
}

// Damage overwrites the run record with something that cannot be read.
func (s *Store) Damage(why string, newer bool) {
	s.change(func(keys *run.Snapshot) {
		keys.Run, keys.Index, keys.Damaged, keys.Newer = nil, s.index, why, newer
	})
}

// Evict deletes a member's key if it still has the entry's index.
func (s *Store) Evict(entry run.Entry) {
	if i, exists := s.find(entry.ID); exists && s.keys.Members[i].Index == entry.Index {
		s.change(func(keys *run.Snapshot) { keys.Members = slices.Concat(keys.Members[:i], keys.Members[i+1:]) })
	}
}

// Expire ends a member's session, which releases its keys.
func (s *Store) Expire(member string) {
	session := s.sessions[member]
	if session == 0 {
		return
	}
	delete(s.sessions, member)
	i, exists := s.find(member)
	s.change(func(keys *run.Snapshot) {
		if exists {
			keys.Members = slices.Clone(keys.Members)
			keys.Members[i].Held, keys.Members[i].Index = false, s.index
		}
		if keys.Held && s.holder == session {
			keys.Held, keys.Index = false, s.index
		}
	})
}

// Withdraw ends a member's session and, unless keepRecord is set, deletes its key.
func (s *Store) Withdraw(member string, keepRecord bool) {
	if i, exists := s.find(member); exists && !keepRecord {
		s.Evict(s.keys.Members[i])
	}
	s.Expire(member)
}

// Wipe forgets everything. Indexes start again, but a session is never given out twice.
func (s *Store) Wipe() { *s = Store{lastSession: s.lastSession} }
