package rendezvous

import (
	"time"

	"nomad-driver-elastic/internal/core/run"
)

// Actions is what a member should do now. Apart from Start and Events they describe a
// state to reach, so carrying them out twice does no harm.
type Actions struct {
	// Publish is what the member's own key should hold.
	Publish run.Report
	// Start asks for the workers of a generation, once.
	Start *run.Generation
	Stop  *run.Stop
	// Keep is for a member that keeps training state.
	Keep run.Keep
	// Write is a check-and-set of the run record. Whoever it succeeds for is the coordinator.
	Write *run.Write
	// Evict lists member keys to delete, each only if its index is unchanged.
	Evict []run.Entry
	// Coordinate asks for full snapshots and for Nomad's view of the job.
	Coordinate bool
	// Listen lists the beacons to listen to.
	Listen []run.Contact
	// CutOff has the member's beacon report that it cannot use Consul.
	CutOff bool
	// Status is what to show in Consul and to the driver.
	Status run.Status
	// Events are for the task's event list in Nomad.
	Events []string
	// Exit ends the task. No worker is running by then.
	Exit *run.Exit
	// Wake is when to step again if nothing else happens. Zero means never.
	Wake time.Time
}
