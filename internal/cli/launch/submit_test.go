package launch

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	consul "github.com/hashicorp/consul/api"

	"nomad-driver-elastic/internal/cli/remote"
	"nomad-driver-elastic/internal/cluster/client"
)

func TestWhichJobsARunMayReplace(t *testing.T) {
	job := func(status string, stop bool) string {
		return fmt.Sprintf(`{"Status": %q, "Stop": %v, "CreateIndex": 2, "JobModifyIndex": 9, "Meta": {%q: "x"}}`,
			status, stop, submittedKey)
	}
	record := func(format, createIndex int, state string) string {
		return fmt.Sprintf(`{"format": %d, "namespace": "default", "job": "train", "create_index": %d, "state": %q}`,
			format, createIndex, state)
	}
	for name, c := range map[string]struct {
		status            int
		job, record, want string
	}{
		"none":                       {404, "job not found", "", "index 0"},
		"none, behind a proxy":       {404, "<html></html>", "", "index 0"},
		"Nomad has no leader":        {500, "No cluster leader", "", "Nomad has no leader"},
		"running":                    {200, job("running", false), "", "is already running"},
		"finished":                   {200, job("dead", false), "", "index 9"},
		"from a jobspec":             {200, `{"Status": "dead", "Stop": true}`, "", "came from a jobspec"},
		"yielded":                    {200, job("dead", false), record(1, 2, "yielded"), "has only yielded"},
		"yielded, then stopped":      {200, job("dead", true), record(1, 2, "yielded"), "index 9"},
		"returned, then finished":    {200, job("dead", false), record(1, 2, "returned"), "index 9"},
		"an earlier job had yielded": {200, job("dead", false), record(1, 1, "yielded"), "index 9"},
		"a newer record":             {200, job("dead", false), record(2, 2, "queued"), "use a newer elastic"},
		"a damaged record":           {200, job("dead", false), "{", "index 9"},
	} {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
			for _, header := range []string{"X-Nomad-Index", "X-Nomad-LastContact", "X-Consul-Index", "X-Consul-LastContact"} {
				w.Header().Set(header, "1")
			}
			switch key := strings.TrimPrefix(request.URL.Path, "/v1/kv/"); {
			case key == "/v1/job/train":
				http.Error(w, c.job, c.status)
			case strings.Contains(key, ".yield") && c.record != "":
				_ = json.NewEncoder(w).Encode(consul.KVPairs{{Key: "elastic/.yield/default/train", Value: []byte(c.record)}})
			default:
				http.NotFound(w, request)
			}
		}))
		toNomad, nomadErr := client.Settings{Address: server.URL}.Nomad()
		toConsul, consulErr := client.Settings{Address: server.URL}.Consul()
		if err := errors.Join(nomadErr, consulErr); err != nil {
			t.Fatal(err)
		}
		cluster := &remote.Cluster{Nomad: toNomad, Consul: toConsul, Prefix: "elastic"}
		index, err := (&Job{Namespace: "default", Name: "train"}).indexToReplace(t.Context(), cluster)
		got := fmt.Sprint("index ", index)
		if err != nil {
			got = err.Error()
		}
		if !strings.Contains(got, c.want) {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
		server.Close()
	}
}
