package framework

// plain is framework = "none": the ELASTIC_ variables, the placeholders and a port for each worker.
var plain = contract{
	// Another role may ask for these workers' endpoints, so they have ports even if they use none.
	inspect:     func(t Task) (Traits, error) { return Traits{Ports: t.Workers}, nil },
	assign:      func(*world, []Launch) error { return nil },
	mappedPorts: true,
}
