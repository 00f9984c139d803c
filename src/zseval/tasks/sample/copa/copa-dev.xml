<?xml version="1.0" encoding="UTF-8"?>
<!-- A model-written, model-labelled sample in the style of COPA. It is not COPA. -->
<copa-corpus version="1.0">
  <item id="1" asks-for="cause" most-plausible-alternative="1">
    <p>The kitchen filled with smoke.</p>
    <a1>The toast had burned.</a1>
    <a2>The tap was dripping.</a2>
  </item>
  <item id="2" asks-for="effect" most-plausible-alternative="1">
    <p>The cyclist rode over broken glass.</p>
    <a1>Her tire went flat.</a1>
    <a2>Her bell began to ring.</a2>
  </item>
  <item id="3" asks-for="cause" most-plausible-alternative="2">
    <p>The boy's fingers were sticky.</p>
    <a1>He had been wearing mittens.</a1>
    <a2>He had been eating honey.</a2>
  </item>
  <item id="4" asks-for="effect" most-plausible-alternative="1">
    <p>The wind blew hard across the yard.</p>
    <a1>The laundry fell off the line.</a1>
    <a2>The grass turned brown.</a2>
  </item>
  <item id="5" asks-for="cause" most-plausible-alternative="1">
    <p>The shopkeeper mopped the aisle.</p>
    <a1>A jar of pickles had smashed.</a1>
    <a2>A customer had paid in cash.</a2>
  </item>
  <item id="6" asks-for="effect" most-plausible-alternative="2">
    <p>The pianist forgot her sheet music.</p>
    <a1>She tuned the piano.</a1>
    <a2>She played from memory.</a2>
  </item>
  <item id="7" asks-for="cause" most-plausible-alternative="2">
    <p>The hikers turned back.</p>
    <a1>The trail was well marked.</a1>
    <a2>A landslide had blocked the trail.</a2>
  </item>
  <item id="8" asks-for="effect" most-plausible-alternative="2">
    <p>I left the butter beside the stove.</p>
    <a1>It turned blue.</a1>
    <a2>It turned soft.</a2>
  </item>
  <item id="9" asks-for="cause" most-plausible-alternative="2">
    <p>The librarian frowned at the students.</p>
    <a1>They were taking notes.</a1>
    <a2>They were talking loudly.</a2>
  </item>
  <item id="10" asks-for="effect" most-plausible-alternative="2">
    <p>The fisherman's net had a hole in it.</p>
    <a1>The boat sped up.</a1>
    <a2>The catch slipped out.</a2>
  </item>
  <item id="11" asks-for="cause" most-plausible-alternative="1">
    <p>My glasses fogged up.</p>
    <a1>I leaned over a steaming pot.</a1>
    <a2>I read a long letter.</a2>
  </item>
  <item id="12" asks-for="effect" most-plausible-alternative="1">
    <p>The toddler skipped her nap.</p>
    <a1>She was cranky by evening.</a1>
    <a2>She learned to count.</a2>
  </item>
  <item id="13" asks-for="cause" most-plausible-alternative="1">
    <p>The farmer covered the seedlings.</p>
    <a1>A frost was expected.</a1>
    <a2>The tractor was new.</a2>
  </item>
  <item id="14" asks-for="effect" most-plausible-alternative="1">
    <p>The referee saw the foul.</p>
    <a1>He blew his whistle.</a1>
    <a2>He tied his shoes.</a2>
  </item>
  <item id="15" asks-for="cause" most-plausible-alternative="1">
    <p>The ferry stayed in the harbor.</p>
    <a1>The sea was too rough.</a1>
    <a2>The tickets were cheap.</a2>
  </item>
  <item id="16" asks-for="effect" most-plausible-alternative="2">
    <p>The tenant lost his only key.</p>
    <a1>He painted the hallway.</a1>
    <a2>He called a locksmith.</a2>
  </item>
  <item id="17" asks-for="cause" most-plausible-alternative="1">
    <p>The waiter brought another fork.</p>
    <a1>The guest had dropped hers.</a1>
    <a2>The guest had asked for the bill.</a2>
  </item>
  <item id="18" asks-for="effect" most-plausible-alternative="2">
    <p>The magnet passed over the pins.</p>
    <a1>The pins caught fire.</a1>
    <a2>The pins clung to it.</a2>
  </item>
  <item id="19" asks-for="cause" most-plausible-alternative="1">
    <p>The painter opened every window.</p>
    <a1>The fumes were strong.</a1>
    <a2>The brushes were clean.</a2>
  </item>
  <item id="20" asks-for="effect" most-plausible-alternative="2">
    <p>We forgot to water the fern for a month.</p>
    <a1>Its pot grew larger.</a1>
    <a2>Its leaves dried up.</a2>
  </item>
  <item id="21" asks-for="cause" most-plausible-alternative="2">
    <p>The astronomer drove out to the desert.</p>
    <a1>Her telescope was heavy.</a1>
    <a2>The sky was darker there.</a2>
  </item>
  <item id="22" asks-for="effect" most-plausible-alternative="1">
    <p>The goalkeeper saved the last penalty.</p>
    <a1>His teammates hugged him.</a1>
    <a2>His teammates blamed him.</a2>
  </item>
  <item id="23" asks-for="cause" most-plausible-alternative="2">
    <p>The bread had green spots.</p>
    <a1>It had been sliced thinly.</a1>
    <a2>It had been kept too long.</a2>
  </item>
  <item id="24" asks-for="effect" most-plausible-alternative="2">
    <p>The sweater went through a very hot wash.</p>
    <a1>It grew buttons.</a1>
    <a2>It shrank.</a2>
  </item>
  <item id="25" asks-for="cause" most-plausible-alternative="2">
    <p>The clerk counted the coins again.</p>
    <a1>The shop had a new sign.</a1>
    <a2>The total did not match the receipts.</a2>
  </item>
  <item id="26" asks-for="effect" most-plausible-alternative="1">
    <p>A bee landed on the girl's arm.</p>
    <a1>She held very still.</a1>
    <a2>She did her homework.</a2>
  </item>
  <item id="27" asks-for="cause" most-plausible-alternative="1">
    <p>The violinist replaced a string.</p>
    <a1>It had snapped in rehearsal.</a1>
    <a2>The concert had sold out.</a2>
  </item>
  <item id="28" asks-for="effect" most-plausible-alternative="2">
    <p>The snowman stood in the spring sun.</p>
    <a1>It became taller.</a1>
    <a2>It slumped into a puddle.</a2>
  </item>
  <item id="29" asks-for="cause" most-plausible-alternative="2">
    <p>The neighbors carried boxes to a van.</p>
    <a1>They were baking a pie.</a1>
    <a2>They were moving away.</a2>
  </item>
  <item id="30" asks-for="effect" most-plausible-alternative="1">
    <p>The campers left food outside the tent.</p>
    <a1>Raccoons came in the night.</a1>
    <a2>The stars came out.</a2>
  </item>
</copa-corpus>
