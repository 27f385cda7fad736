// Package sim runs the members' real loop, and so the real rendezvous.Step, in a simulated cluster on
// simulated time.
//
// A [World] holds Consul, Nomad, machines, agents and workers. After every event it compares what the
// agents did with what really happened, and [World.Err] gives the first guarantee that broke. [Run]
// lets one seed pick a job and its faults; the scenario files of package rendezvous script them instead.
package sim
