// Package sim runs the real rendezvous.Step in a simulated cluster, on simulated time.
//
// A [World] holds Consul, Nomad, machines, agents and workers. Its agents do what package member
// does. After every step it compares what they did with what really happened, and [World.Err]
// gives the first guarantee that broke. [Run] lets one seed pick a job and its faults; the
// scenario files of package rendezvous script them instead.
package sim
