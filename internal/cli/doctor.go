package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"nomad-driver-elastic/internal/cli/display"
	"nomad-driver-elastic/internal/cli/doctor"
)

var severityColours = map[doctor.Severity]display.Colour{doctor.OK: display.Green, doctor.Warning: display.Yellow, doctor.Failure: display.Red}

func newDoctorCommand(t target) *cobra.Command {
	return &cobra.Command{
		Use:   "doctor",
		Short: "Check Nomad, Consul, the tokens, the plugin on each node and the devices",
		Args:  arguments(0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			cluster, err := t.connect()
			if err != nil {
				return err
			}
			out := newConsole(cmd.OutOrStdout())
			text, failures := "", 0
			for _, finding := range doctor.Examine(cmd.Context(), cluster) {
				text += out.Paint(severityColours[finding.Severity], fmt.Sprintf("%-6s", finding.Severity)) + out.Paint(display.Plain, finding.What) + "\n"
				if finding.Fix != "" {
					text += out.Paint(display.Plain, "      Fix: "+finding.Fix) + "\n"
				}
				if finding.Severity == doctor.Failure {
					failures++
				}
			}
			if err := out.write(text); err != nil || failures == 0 {
				return err
			}
			return fmt.Errorf("%s failed", display.Count(failures, "check"))
		},
	}
}
