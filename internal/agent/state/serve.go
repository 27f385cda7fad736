package state

import (
	"context"
	"encoding/json"
	"net/http"
	"os"
	"slices"
	"strconv"
	"time"

	"nomad-driver-elastic/internal/agent/peer"
	"nomad-driver-elastic/internal/agent/state/copies"
	"nomad-driver-elastic/internal/core/run"
)

// The agents of one run may be of several releases, so these routes have a version.
const routePrefix = "/v1/state/"

func (k *Keeper) routes() http.Handler {
	mux := http.NewServeMux()
	for route, serve := range map[string]func(context.Context, http.ResponseWriter, *http.Request){
		"files/{digest}":                     k.serveFile,
		"pieces/{generation}/{step}/{index}": k.servePiece,
		"findings/{generation}":              k.serveFinding,
		"ballots/{generation}/{name}":        k.serveBallot,
	} {
		mux.HandleFunc("GET "+routePrefix+route, func(w http.ResponseWriter, r *http.Request) {
			patience, cancel := context.WithTimeout(r.Context(), peer.AnswerWithin)
			defer cancel()
			serve(patience, w, r)
		})
	}
	return mux
}

func numberIn(text string) uint64 {
	number, _ := strconv.ParseUint(text, 10, 64)
	return number
}

func askAgain(w http.ResponseWriter) { w.WriteHeader(http.StatusServiceUnavailable) }

// opener returns nil for a file that is not here. It needs k.mu, and what it returns must be called without.
func (k *Keeper) opener(digest string) func() (*copies.Reader, error) {
	if g := k.generation; g != nil {
		if folder, found := g.onDisk[digest]; found {
			return func() (*copies.Reader, error) { return k.disk.Open(folder, digest) }
		}
	}
	reader, err := k.memory.Open(digest)
	if err != nil {
		return nil
	}
	return func() (*copies.Reader, error) { return reader, nil }
}

func (k *Keeper) serveFile(patience context.Context, w http.ResponseWriter, r *http.Request) {
	number := numberIn(r.FormValue("generation"))
	var open func() (*copies.Reader, error)
	fetching := false
	k.await(patience, func() bool {
		g := k.generation
		open, fetching = k.opener(r.PathValue("digest")), g != nil && g.assignment.Number == number && g.plan == nil
		return open != nil || !fetching && (number == 0 || g != nil && g.assignment.Number >= number)
	})
	if open == nil && fetching {
		askAgain(w)
		return
	}
	if open == nil {
		open = func() (*copies.Reader, error) { return nil, os.ErrNotExist }
	}
	reader, err := open()
	if err != nil {
		http.Error(w, err.Error(), http.StatusNotFound)
		return
	}
	defer func() { _ = reader.Close() }()
	w.Header().Set("Content-Length", strconv.FormatInt(reader.Size, 10))
	_ = copies.Copy(impatient{w}, reader, reader.Size) // the other end sees that it is short
}

// impatient keeps a frozen member from holding on to a buffer.
type impatient struct{ http.ResponseWriter }

func (w impatient) Write(data []byte) (int, error) {
	controller := http.NewResponseController(w.ResponseWriter)
	_ = controller.SetWriteDeadline(time.Now().Add(stallTimeout))
	defer func() { _ = controller.SetWriteDeadline(time.Time{}) }()
	return w.ResponseWriter.Write(data)
}

func (k *Keeper) servePiece(_ context.Context, w http.ResponseWriter, r *http.Request) {
	id := run.CopyID{Generation: numberIn(r.PathValue("generation")), Step: int64(numberIn(r.PathValue("step")))}
	pieces := k.memory.Pieces()
	i := slices.IndexFunc(pieces, func(piece run.Piece) bool {
		return piece.CopyID == id && piece.Index == int(numberIn(r.PathValue("index")))
	})
	if i < 0 {
		http.NotFound(w, r)
		return
	}
	_ = json.NewEncoder(w).Encode(pieces[i])
}

func (k *Keeper) serveFinding(patience context.Context, w http.ResponseWriter, r *http.Request) {
	var found *finding
	k.await(patience, func() bool {
		if g := k.generation; g != nil && g.assignment.Number == numberIn(r.PathValue("generation")) {
			found = g.finding
		}
		return found != nil
	})
	if found == nil {
		askAgain(w)
		return
	}
	_ = json.NewEncoder(w).Encode(found)
}
