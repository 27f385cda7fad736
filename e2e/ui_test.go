package e2e

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/go-rod/rod"
	"github.com/go-rod/rod/lib/input"
	"github.com/go-rod/rod/lib/proto"
	consul "github.com/hashicorp/consul/api"

	"nomad-driver-elastic/internal/cluster/store"
	"nomad-driver-elastic/internal/dev/devcluster"
)

// tab is a page in headless Chromium.
type tab struct {
	page *rod.Page
	t    testing.TB
}

func openBrowser(t testing.TB) tab {
	t.Helper()
	profile := openDir(t)
	cmd := exec.Command(needProgram(t, "chromium"), "--headless", "--disable-gpu", "--disable-quic", "--no-first-run",
		"--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-dev-shm-usage",
		"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--no-proxy-server", "--remote-debugging-port=0", "--user-data-dir="+profile)
	if os.Geteuid() == 0 {
		cmd.Args = append(cmd.Args, "--no-sandbox")
	}
	cmd.Env = append(os.Environ(), "HOME="+profile, "TMPDIR="+profile)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	must(t, cmd.Start())
	t.Cleanup(func() {
		_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL)
		_ = cmd.Wait()
	})
	var port, path string
	eventually(t, "Chromium to listen", func() error {
		announced, _ := os.ReadFile(filepath.Join(profile, "DevToolsActivePort"))
		_, err := fmt.Sscan(string(announced), &port, &path)
		return err
	})
	browser := rod.New().ControlURL("ws://127.0.0.1:" + port + path).NoDefaultDevice()
	must(t, browser.Connect())
	page, err := browser.Page(proto.TargetCreateTarget{})
	must(t, err)
	must(t, page.SetViewport(&proto.EmulationSetDeviceMetricsOverride{Width: 1280, Height: 620, DeviceScaleFactor: 1}))
	return tab{page, t}
}

func (b tab) visit(url string) { must(b.t, b.page.Timeout(patience).Navigate(url)) }

// reads waits until the page's visible text holds every part.
func (b tab) reads(parts ...string) {
	b.t.Helper()
	eventually(b.t, "the page", func() error {
		text, err := b.page.Timeout(patience).Eval(`() => document.body.innerText`)
		if err != nil {
			return err
		}
		return containsAll(text.Value.Str(), parts...)
	})
}

// click clicks the first element of a kind whose text matches a pattern.
func (b tab) click(selector, pattern string) {
	b.t.Helper()
	element, err := b.page.Timeout(patience).ElementR(selector, pattern)
	must(b.t, err)
	must(b.t, element.Click(proto.InputMouseButtonLeft, 1))
}

// photograph writes the pictures in docs/images, if ELASTIC_SCREENSHOTS names a directory.
func (b tab) photograph(name string) {
	if dir := os.Getenv("ELASTIC_SCREENSHOTS"); dir != "" {
		picture, err := b.page.Screenshot(false, nil)
		must(b.t, err)
		must(b.t, os.WriteFile(filepath.Join(dir, name), picture, 0o644))
	}
}

func TestConsulUIShowsRanksAndResizes(t *testing.T) {
	t.Parallel()
	heavy(t)
	c := privateCluster(t, devcluster.Options{Clients: 2})
	j := c.run(spec{ID: "train", Count: 4, Config: "np = \"2:3\"\nnproc = 2\nsettle = \"1m\"", Script: untilDone})
	g := j.waitGeneration(0, 3)
	b := openBrowser(t)
	ui := c.ConsulAddr + "/ui/dc1"

	b.visit(ui + "/services")
	b.reads("elastic-train", "rank-0", "rank-1", "rank-2", "master", "spare", "generation-1")
	b.photograph("consul-services.png")
	b.click("a", "elastic-train")
	b.reads(g.Seats[0].Member, g.Seats[1].Member, g.Seats[2].Member)
	b.click("a", g.Seats[1].Member)
	b.reads("Training in generation 1 as node rank 1 of 3, ranks 2-3 of 6")
	b.photograph("consul-member.png")

	b.visit(ui + "/kv/" + j.key(""))
	b.click("a", `^\s*np\s*$`)
	b.click(".CodeMirror-line", "2:3")
	must(t, b.page.KeyActions().Press(input.ControlLeft).Type('a').Do())
	must(t, b.page.Keyboard.Type('4'))
	b.click("button", "Save")
	resized := j.waitGeneration(g.Number, 4)
	j.workerPids(resized.Seats...)

	b.visit(ui + "/services")
	b.reads("rank-3", "generation-2")
}

func TestServiceFollowsTheJobAndNamesItsMaster(t *testing.T) {
	t.Parallel()
	c := sharedCluster(t)
	// Each member has a loopback address of its own, so that DNS can tell them apart.
	j := c.run(spec{Count: 3, Config: "np = 2\naddress = \"127.0.0.1${NOMAD_ALLOC_INDEX}\"", Script: untilDone})
	service := store.JobID{Namespace: j.namespace(), Job: j.ID}.Service()
	resolver := net.Resolver{PreferGo: true, Dial: func(ctx context.Context, network, _ string) (net.Conn, error) {
		return (&net.Dialer{}).DialContext(ctx, network, c.DNSAddr)
	}}
	resolves := func(tag, address string) {
		t.Helper()
		eventually(t, tag+" to resolve to "+address, func() error {
			addresses, err := resolver.LookupHost(t.Context(), tag+".elastic-"+j.ID+".service.consul.")
			if len(addresses) != 1 || addresses[0] != address {
				return fmt.Errorf("%q, %v", addresses, err)
			}
			return nil
		})
	}
	checks := func(want ...string) {
		t.Helper()
		eventually(t, "the members' checks", func() error {
			found, _, err := c.Consul.Health().Checks(service, &consul.QueryOptions{})
			if err != nil {
				return err
			}
			text := ""
			for _, check := range found {
				text += fmt.Sprintf("%s %s: %s\n", strings.Join(check.ServiceTags, ","), check.Status, check.Output)
			}
			return containsAll(text, want...)
		})
	}

	g := j.waitGeneration(0, 2)
	resolves("master", g.Seats[0].Address)
	resolves("rank-1", g.Seats[1].Address)
	checks("trainer,training,rank-0,master,generation-1 passing: Training in generation 1 as node rank 0 of 2", "trainer,spare,generation-1 warning: A spare")

	j.signalMember(g.Seats[0].Alloc, syscall.SIGKILL)
	g = j.waitGeneration(g.Number, 2)
	resolves("master", g.Seats[0].Address)

	j.signalMember(g.Seats[1].Alloc, syscall.SIGKILL)
	checks("warning: Waiting with 1 of 2 members")
}
