<!-- Eight beads at 300 K. Start `i-pi input.xml`, and then client.py. -->
<simulation verbosity="low">
  <output prefix="beads">
    <properties stride="1" filename="out">
      [ step, conserved{electronvolt}, potential{electronvolt}, kinetic_cv{electronvolt} ]
    </properties>
    <trajectory stride="10" filename="positions" format="ase"> positions </trajectory>
  </output>
  <total_steps>2000</total_steps>
  <prng><seed>1</seed></prng>
  <ffsocket name="model" mode="unix" pbc="false"><address>nnp-uq</address></ffsocket>
  <system>
    <initialize nbeads="8">
      <file mode="ase">start.xyz</file>
      <cell mode="abc" units="angstrom">[ 50, 50, 50 ]</cell>
      <velocities mode="thermal" units="kelvin">300</velocities>
    </initialize>
    <forces><force forcefield="model"/></forces>
    <ensemble><temperature units="kelvin">300</temperature></ensemble>
    <motion mode="dynamics">
      <dynamics mode="nvt">
        <timestep units="femtosecond">0.25</timestep>
        <thermostat mode="pile_l"><tau units="femtosecond">100</tau></thermostat>
      </dynamics>
    </motion>
  </system>
</simulation>
